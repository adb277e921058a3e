apiVersion: apps/v1
kind: Deployment
metadata:
  name: n8n-vitals
spec:
  # History is one SQLite file, with one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: n8n-vitals
  template:
    metadata:
      labels:
        app.kubernetes.io/name: n8n-vitals
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10678
        runAsGroup: 10678
        fsGroup: 10678
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: n8n-vitals
          image: n8n-vitals:set-in-your-overlay
          envFrom:
            - configMapRef:
                name: n8n-vitals
            - secretRef:
                name: n8n-vitals
          ports:
            - name: http
              containerPort: 10678
          # Never /api/v1/health: it fails when n8n does, which is when this pod is needed.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 160Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: n8n-vitals
        - name: tmp
          emptyDir: {}
