apiVersion: apps/v1
kind: Deployment
metadata: {name: executor}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: executor}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/component: executor}
    spec:
      automountServiceAccountToken: false
      # Telling the routers 3 s, calls under way 40 s, and closing resources 5 s.
      terminationGracePeriodSeconds: 60
      containers:
        - name: executor
          image: skillway
          command: [skillway, executor]
          args:
            - --host=0.0.0.0
            - --advertise=$(POD_IP)
            - --registry=skillway-registry:8701
            - --tls-ca=/run/skillway/tls/ca.crt
            - --tls-cert=/run/skillway/tls/executor.crt
            - --tls-key=/run/skillway/tls/executor.key
            - --grace-seconds=40
          env:
            - {name: TMPDIR, value: /var/tmp}  # The only folder that can be written to.
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SKILLWAY_API_KEY
              valueFrom: {secretKeyRef: {name: executor-key, key: api.key}}
          ports:
            - {name: grpc, containerPort: 8702}
            - {name: admin, containerPort: 8712}
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop:
              exec:  # Routers dial executors directly, so readiness would not drain one.
                command: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8712/drainz', b'')"]
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: tls, mountPath: /run/skillway/tls, readOnly: true}
            - {name: tmp, mountPath: /var/tmp}
      volumes:
        - {name: tls, secret: {secretName: executor-tls}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: executor}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: executor}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: executor}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: executor}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
