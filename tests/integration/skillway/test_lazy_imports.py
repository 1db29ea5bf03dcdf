"""Importing the public API in a new interpreter loads no model, server or transport."""

import subprocess
import sys


def list_loaded_modules(import_statement):
    source = f"import sys; {import_statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", source], text=True).split())


def test_importing_package_loads_no_server_dependency():
    assert list_loaded_modules("import skillway").isdisjoint({"grpc", "aiohttp", "numpy"})


def test_importing_clients_loads_no_model_server_or_transport():
    module_names = list_loaded_modules("from skillway import AsyncClient, Client")
    assert "skillway.clients.router" in module_names
    assert module_names.isdisjoint(
        {"numpy", "onnxruntime", "grpc", "aiohttp", "urllib3", "router_svc", "registry_svc"}
    )
