apiVersion: delayq.dev/v1alpha1
kind: DelayedQueue
metadata:
  name: unpaid-orders
spec: {}
