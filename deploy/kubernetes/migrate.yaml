apiVersion: batch/v1
kind: Job
metadata:
  name: hitl-migrate
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: hitl
          image: hitl
          command: [hitl, migrate]
          envFrom:
            - configMapRef: {name: hitl-settings}
            - secretRef: {name: hitl}
            - secretRef: {name: hitl-migrate, optional: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
