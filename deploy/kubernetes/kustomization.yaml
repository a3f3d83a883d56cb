# Checked against Kubernetes' schemas, but never applied to a cluster.
# Push the image of deploy/Dockerfile, name it below, and run:
#   kubectl create secret generic nixie --from-literal=ON_CALL_TOKEN="$(openssl rand -hex 24)"
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [nixie.yaml]
images:
  - name: nixie
    newTag: 0.1.0
# Its name has a hash of the file, so a changed config restarts the pods.
configMapGenerator:
  - name: nixie
    files: [nixie.toml]
