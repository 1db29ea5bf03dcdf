# One durable server. Writes are refused while it restarts; use Sentinel or a cluster to avoid that.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: skillway-valkey}
spec:
  serviceName: skillway-valkey
  selector: {matchLabels: {app.kubernetes.io/component: valkey}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: valkey}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: valkey
          image: valkey/valkey:9.1
          command: [valkey-server, /run/skillway/secrets/valkey.conf]
          args: [
            --dir, /run/skillway/data, --appendonly, "yes", --appendfsync, always,
            --maxmemory, 1gb, --maxmemory-policy, noeviction,
            --port, "0", --tls-port, "6379", --tls-auth-clients, "no",
            --tls-cert-file, /run/skillway/secrets/valkey.crt, --tls-key-file, /run/skillway/secrets/valkey.key,
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: skillway-valkey, key: valkey.password}}
          ports: [{name: valkey, containerPort: 6379}]
          readinessProbe:
            exec: {command: [valkey-cli, -e, --tls, --cacert, /run/skillway/secrets/ca.crt, ping]}
            periodSeconds: 2
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {memory: 2Gi}  # Rewriting its file may copy all of its memory.
          volumeMounts:
            - {name: secrets, mountPath: /run/skillway/secrets, readOnly: true}
            - {name: data, mountPath: /run/skillway/data}
      volumes:
        - {name: secrets, secret: {secretName: skillway-valkey}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-valkey}
spec:
  selector: {app.kubernetes.io/component: valkey}
  ports: [{name: valkey, port: 6379, targetPort: valkey}]
---
# Only routers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-valkey}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: valkey}}
  policyTypes: [Ingress]
  ingress:
    - {from: [{podSelector: {matchLabels: {app.kubernetes.io/component: router}}}], ports: [{port: 6379}]}
