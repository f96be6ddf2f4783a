# rtq on Kubernetes 1.30 or later: kubectl apply -k examples/kubernetes
# docs/guides/kubernetes.md has the steps, and the Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rtq

images:
  # An image with your app and rtq[web,http]. The repository's Dockerfile builds an example.
  - name: app
    newName: registry.example.com/your-app
    newTag: "1"

resources:
  - worker.yaml
  - monitor.yaml
  - console.yaml
  - api.yaml
  # These need the Prometheus Operator and KEDA. See docs/guides/autoscale.md.
  # - pod-monitor.yaml
  # - scaled-object.yaml
