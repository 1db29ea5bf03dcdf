"""Real Valkey deployments on loopback: replicas, Sentinels and clusters."""

import itertools
import signal
from contextlib import ExitStack, suppress

import redis
import trustme
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from skillway.errors import SkillwayError
from skillway_common.server.addresses import parse_host_port
from tests.support.processes import Valkey, find_free_ports, wait_for
from tests.support.tcp_proxy import TcpProxy

SERVICE_NAME = "gateway"


class PrimaryEndpoint(TcpProxy):
    """Emulates a DNS name: after `switch_to`, only new connections go to the new target."""

    def switch_to(self, address):
        self._target = parse_host_port(address)

    @property
    def url(self):
        return f"redis://{self.address}"


async def try_operation(operation):
    with suppress(SkillwayError):
        await operation
        return True
    return False


def count_calls(group, server, command):
    statistics = group.execute(server, "INFO", "commandstats").decode()
    return int(statistics.partition(f"cmdstat_{command}:calls=")[2].partition(",")[0] or 0)


class ValkeyGroup(ExitStack):
    """Starts and owns Valkey servers that share the same `password` and `tls` settings."""

    def __init__(self, directory, *, password=None, tls=False):
        super().__init__()
        self._directory = directory
        self._password = password
        self._tls = tls
        self._indexes = itertools.count()
        self._clients = {}
        self.ca_file = directory / "ca.pem"
        self._tls_options = self._create_certificate() if tls else []

    def start_server(self, *options):
        password = self._password
        credentials = ["--requirepass", password, "--masterauth", password] if password else []
        options = ["--repl-diskless-sync-delay", 0, *credentials, *options]
        return self._start_process(self._create_directory(), options, password)

    def start_replica(self, primary, *options):
        replica = self.start_server("--replicaof", "127.0.0.1", primary.port, *options)
        self.wait_until_replicating(primary, replica)
        return replica

    def start_sentinel(self, primary, password=None):
        directory = self._create_directory()
        lines = [
            f"sentinel monitor {SERVICE_NAME} 127.0.0.1 {primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE_NAME} 2000",
            f"sentinel failover-timeout {SERVICE_NAME} 5000",
        ]
        if self._password:
            lines.append(f"sentinel auth-pass {SERVICE_NAME} {self._password}")
        if password:
            lines.append(f"requirepass {password}")
        config = directory / "sentinel.conf"
        config.write_text("\n".join(lines) + "\n")
        return self._start_process(directory, [], password, sentinel_config=config)

    def start_cluster(self, shard_count, *, has_replica=False):
        """Return `shard_count` primaries, then a replica of the first if `has_replica` is set."""
        bus_ports = find_free_ports(shard_count + has_replica)
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 2000]
        nodes = [self.start_server(*options, "--cluster-port", port) for port in bus_ports]
        for index, node in enumerate(nodes[:shard_count]):
            first_slot = REDIS_CLUSTER_HASH_SLOTS * index // shard_count
            last_slot = REDIS_CLUSTER_HASH_SLOTS * (index + 1) // shard_count - 1
            self.execute(node, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            self.execute(node, "CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot)
        for index, node in enumerate(nodes):
            for peer in nodes[:index]:
                self.execute(peer, "CLUSTER", "MEET", "127.0.0.1", node.port, bus_ports[index])
        for node in nodes:
            wait_for(lambda node=node: b"state:ok" in self.execute(node, "CLUSTER", "INFO"))
        if has_replica:
            self.execute(nodes[-1], "CLUSTER", "REPLICATE", self.get_node_id(nodes[0]))
            self.wait_until_replicating(nodes[0], nodes[-1])
            for node in nodes:
                wait_for(lambda node=node: b"slave" in self.execute(node, "CLUSTER", "NODES"))
        return nodes

    def execute(self, server, *command):
        return self._clients[server].execute_command(*command)

    def get_node_id(self, node):
        return self.execute(node, "CLUSTER", "MYID")

    def wait_until_replicating(self, primary, replica):
        def is_replicating():
            with suppress(redis.ConnectionError):
                ports = [int(entry[1]) for entry in self.execute(primary, "ROLE")[2]]
                return replica.port in ports and b"connected" in self.execute(replica, "ROLE")

        wait_for(is_replicating)
        # ROLE lists a replica before it has applied the writes made during its initial sync.
        primary_offset = self.execute(primary, "ROLE")[1]
        wait_for(lambda: self.execute(replica, "ROLE")[4] >= primary_offset)

    def promote(self, replica):
        self.execute(replica, "REPLICAOF", "NO", "ONE")

    def demote(self, server, primary):
        self.execute(server, "REPLICAOF", "127.0.0.1", primary.port)

    def _start_process(self, directory, options, password, **kwargs):
        server = Valkey(directory, *options, *self._tls_options, tls=self._tls, **kwargs)
        self.callback(server.stop, signal.SIGKILL)
        tls_arguments = {"ssl_ca_certs": str(self.ca_file)} if self._tls else {}
        client = redis.Redis.from_url(server.url, password=password, **tls_arguments)
        self.enter_context(client)
        client.response_callbacks.clear()
        self._clients[server] = client
        return server

    def _create_directory(self):
        directory = self._directory / f"valkey{next(self._indexes)}"
        directory.mkdir()
        return directory

    def _create_certificate(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        pem_file = self._directory / "server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem_file)
        return [
            *("--tls-cert-file", pem_file, "--tls-key-file", pem_file),
            *("--tls-ca-cert-file", self.ca_file),
            *("--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes"),
        ]
