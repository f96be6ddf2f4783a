# rtq on Kubernetes 1.30 or later. In your copy of this folder: kubectl apply -k .
# docs/guides/kubernetes.md has the steps, and the Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rtq

images:
  # An image with your app, and rtq with its extras `web` and `http`. Install rtq from its repository,
  # as the Dockerfile there does. On PyPI the name is another project's.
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
