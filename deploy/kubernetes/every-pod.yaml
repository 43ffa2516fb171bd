apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod # The Job's too.
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As PID 1, a worker would miss a TERM sent while it starts, and take work until the KILL.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hitl
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: policy, mountPath: /etc/hitl, readOnly: true} # A subPath would never update.
            - {name: tmp, mountPath: /tmp} # For gunicorn's heartbeat, a lock, and your tools.
      volumes:
        - name: policy
          configMap: {name: hitl-policy}
        - name: tmp
          emptyDir: {} # No sizeLimit: passing one evicts the pod, whatever tool is running.
