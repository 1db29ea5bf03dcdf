apiVersion: apps/v1
kind: StatefulSet
metadata: {name: skillway-etcd}
spec:
  serviceName: skillway-etcd
  replicas: 3
  podManagementPolicy: Parallel  # No member is ready until two are up.
  selector: {matchLabels: {app.kubernetes.io/component: etcd}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: etcd}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: etcd
          image: skillway
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/run/skillway/data/etcd
            - --listen-client-urls=https://$(POD_IP):2379
            - --listen-peer-urls=https://$(POD_IP):2380
            - --listen-metrics-urls=http://$(POD_IP):2381
            - --advertise-client-urls=https://$(POD).$(DOMAIN):2379
            - --initial-advertise-peer-urls=https://$(POD).$(DOMAIN):2380
            - --initial-cluster=skillway-etcd-0=https://skillway-etcd-0.$(DOMAIN):2380,skillway-etcd-1=https://skillway-etcd-1.$(DOMAIN):2380,skillway-etcd-2=https://skillway-etcd-2.$(DOMAIN):2380
            - --client-cert-auth
            - --trusted-ca-file=/run/skillway/tls/etcd-ca.crt
            - --cert-file=/run/skillway/tls/etcd.crt
            - --key-file=/run/skillway/tls/etcd.key
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/run/skillway/tls/etcd-ca.crt
            - --peer-cert-file=/run/skillway/tls/etcd.crt
            - --peer-key-file=/run/skillway/tls/etcd.key
            - --experimental-peer-skip-client-san-verification  # Pods' addresses change.
            - --auto-compaction-retention=1h
            - --logger=zap
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DOMAIN, value: skillway-etcd.skillway.svc}
            - {name: ETCD_UNSUPPORTED_ARCH, value: arm64}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: health, containerPort: 2381}
          readinessProbe: {httpGet: {path: /health, port: health}, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: health}, initialDelaySeconds: 60, failureThreshold: 6}
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: tls, mountPath: /run/skillway/tls, readOnly: true}
            - {name: data, mountPath: /run/skillway/data}
      volumes:
        - {name: tls, secret: {secretName: skillway-etcd}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 4Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: etcd}
  ports:
    - {name: client, port: 2379, targetPort: client}
    - {name: peer, port: 2380, targetPort: peer}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: skillway-etcd}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: etcd}}
  maxUnavailable: 1
---
# Only registries, and the other members.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-etcd}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: etcd}}
  policyTypes: [Ingress, Egress]
  ingress:
    - {from: [{podSelector: {matchLabels: {app.kubernetes.io/component: registry}}}], ports: [{port: 2379}]}
    - {from: [{podSelector: {matchLabels: {app.kubernetes.io/component: etcd}}}], ports: [{port: 2380}]}
  egress:
    - {to: [{podSelector: {matchLabels: {app.kubernetes.io/component: etcd}}}], ports: [{port: 2380}]}
