# Copy this folder, change the values, and apply it with `kubectl apply -k`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: n8n
resources:
  - ../base
  - ../keda  # Leave it out if you have no KEDA.

images:
  - name: n8n-vitals
    newName: registry.example.com/n8n-vitals
    newTag: "1"

labels:
  - pairs:
      release: kube-prometheus-stack  # The name of your Helm release of it.

configMapGenerator:
  - name: n8n-vitals
    behavior: merge
    literals:
      # As on your workers. Add any other of n8n's settings in docs/settings.md that you have changed.
      - DB_POSTGRESDB_USER=n8n
      - DB_POSTGRESDB_POOL_SIZE=2
      - VITALS_PUBLIC_URL=https://vitals.example.com

patches:
  - target: {kind: ScaledObject}
    patch: |-
      - {op: replace, path: /spec/scaleTargetRef/name, value: n8n-worker}
      - {op: replace, path: /spec/triggers/0/metadata/url, value: "http://n8n-vitals.n8n.svc:10678/api/v1/scale"}
