apiVersion: apps/v1
kind: Deployment
metadata: {name: skillway-router}
spec:
  template:
    spec:
      containers:
        - name: router
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: skillway-valkey, key: valkey.password}}
            - name: SKILLWAY_REDIS
              value: rediss://:$(PASSWORD)@skillway-valkey:6379?ssl_ca_certs=/run/skillway/tls/ca.crt
