apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-console}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: console}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/component: console}
    spec:
      automountServiceAccountToken: false
      # preStop 5 s, and requests under way 25 s.
      terminationGracePeriodSeconds: 35
      containers:
        - name: console
          image: skillway
          command: [skillway, console]
          args:
            - --host=0.0.0.0
            - --registry=skillway-registry:8701
            - --router=http://skillway-router:8700
            - --tls-ca=/run/skillway/tls/ca.crt
          env:
            - name: SKILLWAY_SESSION_SECRET
              valueFrom: {secretKeyRef: {name: skillway-console, key: session.secret}}
          ports:
            - {name: http, containerPort: 8703}
            - {name: admin, containerPort: 8713}
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 30}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: tls, mountPath: /run/skillway/tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: skillway-ca}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-console}
spec:
  selector: {app.kubernetes.io/component: console}
  ports: [{name: http, port: 8703, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: skillway-console}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: console}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: skillway-console}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: skillway-console}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
