"""Applies an overlay to a real Kubernetes API server, and emulates a kubelet with local processes.

This code runs in separate Linux namespaces without network access, so each container's command,
arguments, environment, paths and host names are used exactly as the manifests specify them.
"""

import base64
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from socket import create_connection

from tests.support.api_server import ApiServer
from tests.support.binaries import provision_binary
from tests.support.processes import Etcd, Process, fetch_url, wait_for

UNSHARE_FLAGS = ["--user", "--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]
NAMESPACE = "skillway"
API_PORT = 6443
STARTUP_TIMEOUT_SECONDS = 120
CONNECT_TIMEOUT_SECONDS = 5


class Cluster(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.pods = {}
        self._host_numbers = itertools.count(1)
        self._hosts_file = directory / "hosts"
        self._hosts_file.write_text("127.0.0.1 localhost\n")
        binary_directories = {
            Path(provision_binary(name)).parent for name in ("etcd", "valkey-server", "prometheus")
        }
        self.search_path = os.pathsep.join(
            map(str, [Path(sys.executable).parent, *binary_directories, os.environ["PATH"]])
        )

    def start(self):
        for command in (
            "ip link set lo up",
            f"mount --bind {self._hosts_file} /etc/hosts",
            "ip addr add 10.9.0.1/16 dev lo",
        ):
            subprocess.run(command.split(), check=True)
        self.etcd = self.enter_context(Etcd.start_single_member(self.directory))
        self.api_server = self.kill_on_exit(
            ApiServer(self.directory, self.etcd.url, API_PORT, "--advertise-address=10.9.0.1")
        )
        self.api_server.wait_until_ready()

    def run_kubectl(self, *arguments, **options):
        return self.api_server.run_kubectl(f"--namespace={NAMESPACE}", *arguments, **options)

    def list_resources(self, kinds):
        return json.loads(self.run_kubectl("get", kinds, "--output=json").stdout)["items"]

    def run_workloads(self, directory_by_image):
        """Start one pod for each new Deployment, and every replica of each new StatefulSet.

        `directory_by_image` maps an image name to the working directory of its containers.
        """
        config_resources = {
            (resource["kind"], resource["metadata"]["name"]): resource
            for resource in self.list_resources("secrets,configmaps")
        }
        services = self.list_resources("services")
        new_pods = []
        for workload in self.list_resources("statefulsets,deployments"):
            for pod_name in _list_pod_names(workload):
                if pod_name in self.pods:
                    continue
                pod = Pod(
                    cluster=self,
                    name=pod_name,
                    workload_spec=workload["spec"],
                    ip=f"10.9.1.{next(self._host_numbers)}",
                    config_resources=config_resources,
                )
                self.pods[pod_name] = pod
                with self._hosts_file.open("a") as hosts_file:
                    hosts_file.writelines(
                        f"{pod.ip} {host_name}\n" for host_name in pod.list_host_names(services)
                    )
                new_pods.append(pod)
        # Init containers are retried until they succeed, so pods that have them start last.
        for pod in sorted(new_pods, key=lambda pod: "initContainers" in pod.spec):
            pod.start(directory_by_image)
        for pod in new_pods:
            wait_for(partial(pod.run_probe, "readinessProbe"), STARTUP_TIMEOUT_SECONDS)
            assert pod.run_probe("startupProbe"), pod.name
            assert pod.run_probe("livenessProbe"), pod.name
            for port in pod.container["ports"]:
                create_connection((pod.ip, port["containerPort"]), CONNECT_TIMEOUT_SECONDS).close()

    def kill_on_exit(self, process):
        self.callback(process.stop, signal.SIGKILL)
        return process


class Pod:
    def __init__(self, *, cluster, name, workload_spec, ip, config_resources):
        self.name = name
        self.ip = ip
        self._cluster = cluster
        self._config_resources = config_resources
        template = workload_spec["template"]
        self.labels = template["metadata"]["labels"]
        [self.container] = template["spec"]["containers"]
        claim_volumes = [
            {"name": claim["metadata"]["name"], "emptyDir": {}}
            for claim in workload_spec.get("volumeClaimTemplates", ())
        ]
        volumes = template["spec"].get("volumes", []) + claim_volumes
        self.spec = template["spec"] | {"volumes": volumes}
        # Creating the Pod resource checks the spec against the namespace's `restricted` profile,
        # and lets Prometheus discover the pod.
        resource = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": self.labels},
            "spec": self.spec,
        }
        cluster.run_kubectl("create", "--filename=-", input_document=resource)
        status = json.dumps({"status": {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}})
        cluster.run_kubectl(
            "patch", "pod", name, "--subresource=status", "--type=merge", f"--patch={status}"
        )

    def list_host_names(self, services):
        """Yield this pod's DNS name for each of `services` that selects the pod."""
        for service in services:
            service_spec = service["spec"]
            if not service_spec["selector"].items() <= self.labels.items():
                continue
            for port in service_spec["ports"]:
                assert self._resolve_port(port["targetPort"]) == port["port"]
            service_name = service["metadata"]["name"]
            is_headless = service_spec["clusterIP"] == "None"
            yield f"{self.name}.{service_name}.{NAMESPACE}.svc" if is_headless else service_name

    def start(self, directory_by_image):
        self._working_directory = directory_by_image[self.container["image"].partition(":")[0]]
        for container in self.spec.get("initContainers", ()):
            command = container["command"] + container["args"]
            wait_for(partial(self._run_command, container, command), STARTUP_TIMEOUT_SECONDS)
        command = self.container["command"] + self.container.get("args", [])
        self._main = self._cluster.kill_on_exit(self._start_command(self.container, command))

    def run_probe(self, probe_name):
        """Return whether the probe `probe_name` succeeds. An undefined probe succeeds."""
        assert self._main.process.poll() is None, f"Pod {self.name} has exited."
        match self.container.get(probe_name):
            case {"httpGet": {"path": path, "port": port}}:
                return fetch_url(f"http://{self.ip}:{self._resolve_port(port)}{path}")[0] == 200
            case {"tcpSocket": {"port": port}}:
                address = (self.ip, self._resolve_port(port))
                create_connection(address, CONNECT_TIMEOUT_SECONDS).close()
            case {"exec": {"command": command}}:
                return self._run_command(self.container, command)
        return True

    def terminate(self):
        """Stop the pod and return its exit code. A preStop hook that only sleeps is skipped."""
        hook = self.container.get("lifecycle", {}).get("preStop", {}).get("exec")
        if hook:
            assert self._run_command(self.container, hook["command"])
            return self._main.process.wait(self.spec["terminationGracePeriodSeconds"])
        return self._main.stop()

    def _resolve_port(self, name_or_number):
        number_by_name = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return number_by_name[name_or_number] if isinstance(name_or_number, str) else name_or_number

    def _run_command(self, container, command):
        """Run `command` in `container`, and return whether its exit code is 0."""
        return self._start_command(container, command).process.wait() == 0

    def _start_command(self, container, command):
        variables = self._resolve_variables(container)
        steps = ["mount -t tmpfs tmpfs /run"]
        for mount_path, source, is_read_only in self._prepare_mounts(container):
            mount_options = "-o ro" if is_read_only else ""
            steps.append(f"mkdir -p {mount_path}")
            steps.append(f"mount --bind {mount_options} {source} {mount_path}")
        expanded_command = [_expand_variables(argument, variables) for argument in command]
        steps.append(f"exec {shlex.join(expanded_command)}")
        # The image's data directory is not writable, because the root file system is read-only.
        image_variables = {
            "PATH": self._cluster.search_path,
            "HF_HUB_OFFLINE": "1",
            "SKILLWAY_DATA_DIR": "/proc/none",
        }
        api_variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
        }
        return Process(
            ["unshare", "--mount", "sh", "-c", " && ".join(steps)],
            image_variables | api_variables | variables,
            cwd=self._working_directory,
        )

    def _resolve_variables(self, container):
        pod_fields = {"metadata.name": self.name, "status.podIP": self.ip}
        variables = {}
        for source in container.get("envFrom", ()):
            variables |= self._get_resource_data("Secret", source["secretRef"]["name"])
        for variable in container.get("env", ()):
            match variable:
                case {"valueFrom": {"secretKeyRef": {"name": secret_name, "key": key}}}:
                    value = self._get_resource_data("Secret", secret_name)[key]
                case {"valueFrom": {"fieldRef": {"fieldPath": field_path}}}:
                    value = pod_fields[field_path]
                case _:
                    value = _expand_variables(variable["value"], variables)
            variables[variable["name"]] = value
        return variables

    def _prepare_mounts(self, container):
        """Yield the mount path, source directory and read-only flag of each volume mount."""
        volume_by_name = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in container.get("volumeMounts", ()):
            match volume_by_name[mount["name"]]:
                case {"secret": {"secretName": name}}:
                    files = self._get_resource_data("Secret", name)
                case {"configMap": {"name": name}}:
                    files = self._get_resource_data("ConfigMap", name)
                case _:
                    files = {}
            source = self._ensure_volume(mount["name"], files)
            yield mount["mountPath"], source, mount.get("readOnly", False)
        if self.spec.get("automountServiceAccountToken", True):
            result = self._cluster.run_kubectl("create", "token", self.spec["serviceAccountName"])
            files = {
                "token": result.stdout.strip(),
                "namespace": NAMESPACE,
                "ca.crt": self._cluster.api_server.ca_file.read_text(),
            }
            source = self._ensure_volume("account", files)
            yield "/run/secrets/kubernetes.io/serviceaccount", source, True

    def _ensure_volume(self, volume_name, files):
        """Return the directory of `volume_name`, creating it with `files` on first use."""
        directory = self._cluster.directory / "volumes" / self.name / volume_name
        if not directory.exists():
            directory.mkdir(parents=True)
            for file_name, text in files.items():
                (directory / file_name).write_text(text)
        return directory

    def _get_resource_data(self, kind, name):
        entries = self._config_resources[kind, name].get("data", {})
        if kind == "Secret":
            return {key: base64.b64decode(value).decode() for key, value in entries.items()}
        return entries


def _list_pod_names(workload):
    name = workload["metadata"]["name"]
    if "serviceName" in workload["spec"]:  # Only a StatefulSet has this field.
        return [f"{name}-{index}" for index in range(workload["spec"]["replicas"])]
    return [name]


def _expand_variables(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)
