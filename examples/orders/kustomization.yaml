# kubectl apply -k examples/orders
# The code travels in a ConfigMap, so there is no image to build.
resources: [queue.yaml, app.yaml]
configMapGenerator:
  - {name: orders-code, files: [app.py]}
