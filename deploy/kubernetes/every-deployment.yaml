apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  # A process exits at start-up on a bad setting, policy or schema. The old pod outlasts that.
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
