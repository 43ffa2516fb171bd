apiVersion: apps/v1
kind: Deployment
metadata:
  name: hitl-beat
spec:
  replicas: 1 # A second, as in a rollout, does no harm.
  selector:
    matchLabels: {app.kubernetes.io/component: beat}
  template:
    metadata:
      labels: {app.kubernetes.io/component: beat}
    spec:
      containers:
        - name: hitl
          image: hitl
          command: [hitl, beat]
          envFrom:
            - configMapRef: {name: hitl-settings}
            - secretRef: {name: hitl}
            - secretRef: {name: hitl-beat, optional: true}
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            limits: {memory: 512Mi}
