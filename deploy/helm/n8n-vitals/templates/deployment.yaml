{{- $values := .Values }}
{{- if not (or $values.n8n.mainDeployment $values.n8n.workerDeployment $values.n8n.configMap $values.n8n.secret $values.existingSecret $values.settings $values.extraEnv) }}
{{- fail "Say where n8n's settings are: set n8n.mainDeployment, n8n.configMap, n8n.secret, settings or existingSecret." }}
{{- end }}
{{- $build := "No image is published: build the Dockerfile, push it, and set image.repository and image.tag." }}
{{- /* Each variable may be listed once only, so these are gathered by name. */}}
{{- $fromSecrets := dict }}
{{- if $values.n8n.secret }}
{{- range $name := .Files.Get "files/n8n-variables.txt" | trim | splitList "\n" | rest }}
{{- if not (hasKey $values.settings $name) }}
{{- $_ := set $fromSecrets $name (dict "name" $values.n8n.secret "key" $name "optional" true) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $values.n8n.databasePassword.name }}
{{- $_ := set $fromSecrets "DB_POSTGRESDB_PASSWORD" $values.n8n.databasePassword }}
{{- end }}
{{- if $values.n8n.redisPassword.name }}
{{- $_ := set $fromSecrets "QUEUE_BULL_REDIS_PASSWORD" $values.n8n.redisPassword }}
{{- end }}
{{- $ofPods := (include "vitals.n8n" . | fromJson).env }}
{{- range $name, $reference := $fromSecrets }}
{{- /* n8n's pods know best, apart from a password that is named here. */}}
{{- $_ := unset (ternary $fromSecrets $ofPods (and (hasKey $ofPods $name) (hasKey $reference "optional"))) $name }}
{{- end }}
{{- range $values.extraEnv }}
{{- $_ := unset $fromSecrets .name }}
{{- $_ := unset $ofPods .name }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
spec:
  # History is one SQLite file, with one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "vitals.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vitals.selector" . | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: n8n-vitals
          image: {{ printf "%s:%s" (required $build $values.image.repository) (required $build $values.image.tag | toJson | trimAll "\"") | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          envFrom:
            {{- with $values.n8n.configMap }}
            - configMapRef:
                name: {{ quote . }}
            {{- end }}
            - configMapRef:
                name: {{ include "vitals.name" . }}
            - secretRef:
                name: {{ include "vitals.secret" . }}
          env:
            # In n8n's ConfigMap, this would be n8n's port.
            - {name: PORT, value: "10678"}
            {{- range $name, $reference := $fromSecrets }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {{ toJson $reference }}
            {{- end }}
            {{- range $name, $entry := $ofPods }}
            - {{ merge (dict "name" $name) $entry | toJson }}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.policy }}
            - {name: policy, mountPath: /etc/n8n-vitals, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- if $values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ $values.persistence.existingClaim | default (include "vitals.name" .) }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if $values.policy }}
        - name: policy
          configMap:
            name: {{ include "vitals.name" . }}-policy
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
