# A small Prometheus, so that the dashboards and alerts work on any cluster. With one of your own,
# give it the job in scrape.yml and the rules in the ConfigMap skillway-alerts instead.
apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-prometheus}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: prometheus}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: prometheus}
    spec:
      serviceAccountName: skillway-prometheus
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          command: [prometheus]
          args:
            - --config.file=/run/skillway/config/prometheus.yml
            - --storage.tsdb.path=/run/skillway/data
            - --storage.tsdb.retention.size=2GB
          ports: [{name: http, containerPort: 9090}]
          readinessProbe: {httpGet: {path: /-/ready, port: http}}
          livenessProbe: {httpGet: {path: /-/healthy, port: http}, failureThreshold: 6}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /run/skillway/config, readOnly: true}
            - {name: alerts, mountPath: /run/skillway/alerts, readOnly: true}
            - {name: data, mountPath: /run/skillway/data}
      volumes:
        - {name: config, configMap: {name: skillway-prometheus}}
        - {name: alerts, configMap: {name: skillway-alerts}}
        - {name: data, emptyDir: {sizeLimit: 4Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: skillway-prometheus}
spec:
  selector: {app.kubernetes.io/component: prometheus}
  ports: [{name: http, port: 9090, targetPort: http}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: skillway-prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: skillway-prometheus}
rules: [{apiGroups: [""], resources: [pods], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: skillway-prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: skillway-prometheus}
subjects: [{kind: ServiceAccount, name: skillway-prometheus}]
