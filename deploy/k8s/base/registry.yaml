apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-registry}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: registry}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/component: registry}
    spec:
      automountServiceAccountToken: false
      # preStop 5 s, and 1 s for calls under way. Their clients retry on another replica.
      terminationGracePeriodSeconds: 20
      containers:
        - name: registry
          image: skillway
          command: [skillway, registry]
          args:
            - --host=0.0.0.0
            - --tls-cert=/run/skillway/tls/registry.crt
            - --tls-key=/run/skillway/tls/registry.key
            - --keys=/run/skillway/tls/keys.json
          ports:
            - {name: grpc, containerPort: 8701}
            - {name: admin, containerPort: 8711}
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 30}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: tls, mountPath: /run/skillway/tls, readOnly: true}
            - {name: etcd, mountPath: /run/skillway/etcd, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: skillway-registry}}
        - {name: etcd, secret: {secretName: skillway-etcd-client}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-registry}
spec:
  selector: {app.kubernetes.io/component: registry}
  ports: [{name: grpc, port: 8701, targetPort: grpc}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: skillway-registry}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: registry}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: skillway-registry}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: skillway-registry}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
