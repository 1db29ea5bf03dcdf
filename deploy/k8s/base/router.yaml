apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-router}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: router}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/component: router}
    spec:
      automountServiceAccountToken: false
      # preStop 5 s, draining 10 s, requests under way 25 s, jobs 5 s, and the log 2 s.
      terminationGracePeriodSeconds: 60
      containers:
        - name: router
          image: skillway
          command: [skillway, router]
          args:
            - --host=0.0.0.0
            - --registry=skillway-registry:8701
            - --tls-ca=/run/skillway/tls/ca.crt
            - --executor-name=skillway-executor
            - --config=/run/skillway/config/config.yaml
            - --data-dir=/run/skillway/data
          env:
            - name: SKILLWAY_API_KEY
              valueFrom: {secretKeyRef: {name: skillway-router, key: router.key}}
          ports:
            - {name: http, containerPort: 8700}
            - {name: admin, containerPort: 8710}
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 30}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1536Mi}
          volumeMounts:
            - {name: tls, mountPath: /run/skillway/tls, readOnly: true}
            - {name: config, mountPath: /run/skillway/config, readOnly: true}
            - {name: data, mountPath: /run/skillway/data}
      volumes:
        - {name: tls, secret: {secretName: skillway-ca}}
        - {name: config, configMap: {name: skillway-router}}
        - {name: data, emptyDir: {sizeLimit: 3Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-router}
spec:
  selector: {app.kubernetes.io/component: router}
  ports: [{name: http, port: 8700, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: skillway-router}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: router}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: skillway-router}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: skillway-router}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
