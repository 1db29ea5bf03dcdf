"""Runs a real Kubernetes API server on loopback, with TLS, bearer tokens and RBAC."""

import json
import secrets
import subprocess

from skillway_cli.certificates import CertificateAuthority
from tests.support.binaries import provision_binary
from tests.support.processes import COMMAND_TIMEOUT_SECONDS, Process, is_listening, wait_for


class ApiServer(Process):
    """`admin_token` may do everything, and `guest_token` has no role."""

    def __init__(self, directory, etcd_url, port, *flags):
        self.url = f"https://127.0.0.1:{port}"
        self.admin_token = secrets.token_hex()
        self.guest_token = secrets.token_hex()
        self._directory = directory
        self._port = port
        authority = CertificateAuthority(directory / "api-ca")
        authority.issue_certificate(directory / "api", ["127.0.0.1"])
        self.ca_file = authority.certificate_file
        (directory / "tokens.csv").write_text(
            f"{self.admin_token},admin,admin,system:masters\n{self.guest_token},guest,guest\n"
        )
        options = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "secure-port": port,
            "tls-cert-file": "api.crt",
            "tls-private-key-file": "api.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": "api.crt",
            "service-account-signing-key-file": "api.key",
            "service-cluster-ip-range": "10.96.0.0/16",
            # No controller runs here to create the default service account.
            "disable-admission-plugins": "ServiceAccount",
        }
        option_flags = [f"--{name}={value}" for name, value in options.items()]
        command = [provision_binary("kube-apiserver"), *option_flags, *flags]
        super().__init__(command, cwd=directory, stderr=subprocess.DEVNULL)

    def wait_until_ready(self):
        wait_for(lambda: is_listening(self._port))
        wait_for(lambda: self.run_kubectl("get", "--raw=/readyz", check=False).returncode == 0)

    def run_kubectl(self, *arguments, check=True, input_document=None):
        command = [
            provision_binary("kubectl"),
            f"--server={self.url}",
            f"--token={self.admin_token}",
            f"--certificate-authority={self.ca_file}",
            f"--cache-dir={self._directory}/cache",
            "--kubeconfig=/dev/null",
            "--warnings-as-errors",
            *map(str, arguments),
        ]
        result = subprocess.run(
            command,
            input=input_document and json.dumps(input_document),
            text=True,
            capture_output=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
        if check:
            assert result.returncode == 0, result.stderr
        return result
