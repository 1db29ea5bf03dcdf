# The shop's two REST services. They keep their data in memory, so there is one pod.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: shop}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: shop}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: shop
          image: skillway
          command: [python, -m, skillway_shop, 0.0.0.0]
          ports:
            - {name: orders, containerPort: 8080}
            - {name: parcels, containerPort: 8081}
          readinessProbe: {tcpSocket: {port: parcels}}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 256Mi}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app.kubernetes.io/component: shop}
  ports:
    - {name: orders, port: 8080, targetPort: orders}
    - {name: parcels, port: 8081, targetPort: parcels}
---
# The shop trusts whoever reaches it to name the customer.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shop}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: shop}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/component: router}}
        - podSelector: {matchLabels: {app.kubernetes.io/instance: shop-1.0.0}}
      ports: [{port: 8080}, {port: 8081}]
