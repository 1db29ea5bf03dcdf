# The router's configuration: docs/router.md has the keys. Until it names upstreams or an egress
# list, routers call executors only.
traceShare: 0.01
