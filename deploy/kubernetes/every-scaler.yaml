apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: every-scaler
spec:
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # An age stays high until new pods have started, and would multiply them at every sync.
        scaleUp:
          policies: [{type: Percent, value: 100, periodSeconds: 60}]
        scaleDown:
          stabilizationWindowSeconds: 300
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
