apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-registry}
spec:
  template:
    spec:
      containers:
        - name: registry
          env:
            - name: SKILLWAY_ETCD
              value: >-
                https://skillway-etcd-0.skillway-etcd.skillway.svc:2379,
                https://skillway-etcd-1.skillway-etcd.skillway.svc:2379,
                https://skillway-etcd-2.skillway-etcd.skillway.svc:2379
            - {name: SKILLWAY_ETCD_CA, value: /run/skillway/etcd/etcd-ca.crt}
            - {name: SKILLWAY_ETCD_CERT, value: /run/skillway/etcd/etcd-client.crt}
            - {name: SKILLWAY_ETCD_KEY, value: /run/skillway/etcd/etcd-client.key}
