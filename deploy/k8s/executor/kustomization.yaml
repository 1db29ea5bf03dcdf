# One version of one team's skills. ../team-template shows what a team adds to it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [executor.yaml]
components: [../pods]
