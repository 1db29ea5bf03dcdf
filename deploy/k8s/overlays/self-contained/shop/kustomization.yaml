apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [services.yaml, executor]
components: [../../../pods]
