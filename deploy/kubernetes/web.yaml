apiVersion: apps/v1
kind: Deployment
metadata:
  name: hitl-web
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: web}
  template:
    metadata:
      labels: {app.kubernetes.io/component: web}
    spec:
      terminationGracePeriodSeconds: 40 # The pause below, and gunicorn's 30 s for open requests.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: web}
      containers:
        - name: hitl
          image: hitl
          command: [hitl, web, --host, 0.0.0.0]
          envFrom:
            - configMapRef: {name: hitl-settings}
            - secretRef: {name: hitl}
            - secretRef: {name: hitl-web, optional: true}
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # While routes are withdrawn: Slack does not send a click again.
---
apiVersion: v1
kind: Service
metadata:
  name: hitl
spec:
  selector: {app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hitl-web
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: web}
