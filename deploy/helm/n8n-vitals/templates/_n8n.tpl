{{/*
Reads the settings of n8n's running pods from the cluster. `lookup` finds nothing for `helm template`.
The result is JSON: `env` has our container's entries by name, and `read` the workloads that they are from.
*/}}
{{- define "vitals.n8n" -}}
{{- $root := . }}
{{- $names := .Files.Get "files/n8n-variables.txt" | trim | splitList "\n" | rest }}
{{- $pods := dict }}
{{- $read := list }}
{{- range $role := list "main" "worker" }}
  {{- $key := printf "%sDeployment" $role }}
  {{- $given := get $root.Values.n8n $key }}
  {{- /* n8n's own chart names them after its ConfigMap. */}}
  {{- with $name := $given | default (and $root.Values.n8n.configMap (printf "%s-%s" $root.Values.n8n.configMap $role)) }}
    {{- with lookup "apps/v1" "Deployment" $root.Release.Namespace $name }}
      {{- $_ := set $pods $role .spec.template.spec.containers }}
      {{- $read = append $read $name }}
    {{- else }}
      {{- if $given }}
        {{- fail (printf "n8n.%s: found no Deployment %s in %s. helm template and Argo CD cannot look for it; with those, use n8n.configMap, n8n.secret and settings." $key $name $root.Release.Namespace) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $of := dict }}
{{- $concurrency := "" }}
{{- range $role, $containers := $pods }}
  {{- $entries := dict }}
  {{- $runner := dict }}
  {{- range $containers }}
    {{- $own := include "vitals.entries" (list $root . $names) | fromJson }}
    {{- $words := concat (.command | default list) (.args | default list) | join " " }}
    {{- if regexMatch "/runners\\b|task-runner" (print .name " " .image " " $words) }}
      {{- $runner = $own }}
    {{- else if gt (len $own) (len $entries) }}
      {{- /* Of the containers in a pod, n8n is the one with the most of its variables. */}}
      {{- $entries = $own }}
      {{- $concurrency = regexFind "--concurrency[= ][1-9][0-9]*" $words | regexFind "[0-9]+" }}
    {{- end }}
  {{- end }}
  {{- if $runner }}
    {{- $entries = merge (pick $runner "N8N_RUNNERS_MAX_CONCURRENCY") (omit $entries "N8N_RUNNERS_MAX_CONCURRENCY") }}
  {{- end }}
  {{- $_ := set $of $role $entries }}
{{- end }}

{{- /* Main prunes, and its database and queue define the deployment. The rest applies where workflows run. */}}
{{- $main := $of.main | default $of.worker | default dict }}
{{- $executor := $of.worker | default $main }}
{{- $env := dict }}
{{- range $name := $names }}
  {{- $isOfExecutor := regexMatch "^(DB_POSTGRESDB_POOL_SIZE|N8N_CONCURRENCY_|QUEUE_WORKER_|EXECUTIONS_TIMEOUT|EXECUTIONS_DATA_SAVE_|N8N_RUNNERS_)" $name }}
  {{- with get (ternary $executor $main $isOfExecutor) $name }}
    {{- $_ := set $env $name . }}
  {{- end }}
{{- end }}
{{- if $of.worker }}
  {{- /* n8n lets this variable win over the flag, unless it is -1. */}}
  {{- $limit := $env.N8N_CONCURRENCY_PRODUCTION_LIMIT | default (dict "value" "-1") }}
  {{- if and $concurrency (eq (get $limit "value") "-1") (not .Values.settings.N8N_CONCURRENCY_PRODUCTION_LIMIT) }}
    {{- $_ := set $env "VITALS_WORKER_CONCURRENCY" (dict "value" $concurrency) }}
  {{- end }}
  {{- if ne (toJson $main.DB_POSTGRESDB_POOL_SIZE) (toJson $executor.DB_POSTGRESDB_POOL_SIZE) }}
    {{- $_ := set $env "VITALS_MAIN_POOL_SIZE" ($main.DB_POSTGRESDB_POOL_SIZE | default (dict "value" "2")) }}
  {{- end }}
  {{- /* It is taken as the heap limit of every process, so it must not be that of only some. */}}
  {{- if ne (toJson $main.NODE_OPTIONS) (toJson $executor.NODE_OPTIONS) }}
    {{- $_ := unset $env "NODE_OPTIONS" }}
  {{- end }}
{{- end }}

{{- /* What is given to this chart wins, and a read-only login keeps n8n's own password out. */}}
{{- $own := keys .Values.settings }}
{{- if and $env .Values.existingSecret }}
  {{- $own = concat $own (lookup "v1" "Secret" .Release.Namespace .Values.existingSecret | dig "data" dict | keys) }}
{{- end }}
{{- $passwords := dict "VITALS_POSTGRES_URL" "DB_POSTGRESDB_PASSWORD" "VITALS_REDIS_URL" "QUEUE_BULL_REDIS_PASSWORD" }}
{{- range $name := $own }}
  {{- $env = omit $env $name (get $passwords $name) }}
{{- end }}
{{- dict "env" $env "read" $read | toJson }}
{{- end }}

{{/* A container's entries for the given names, as JSON. Values that are kept elsewhere stay references. */}}
{{- define "vitals.entries" -}}
{{- $namespace := (first .).Release.Namespace }}
{{- $container := index . 1 }}
{{- $names := last . }}
{{- $entries := dict }}
{{- range $source := $container.envFrom }}
  {{- $isSecret := hasKey $source "secretRef" }}
  {{- $name := ($source.secretRef | default $source.configMapRef).name }}
  {{- range $key := lookup "v1" (ternary "Secret" "ConfigMap" $isSecret) $namespace $name | dig "data" dict | keys }}
    {{- $reference := dict (ternary "secretKeyRef" "configMapKeyRef" $isSecret) (dict "name" $name "key" $key "optional" true) }}
    {{- $_ := set $entries (print ($source.prefix | default "") $key) (dict "valueFrom" $reference) }}
  {{- end }}
{{- end }}
{{- range $container.env }}
  {{- /* $(NAME) and the pod's own fields would mean something else in our pod. */}}
  {{- if or (contains "$(" (.value | default "")) (dig "valueFrom" "fieldRef" "" .) (dig "valueFrom" "resourceFieldRef" "" .) }}
    {{- $_ := unset $entries .name }}
  {{- else }}
    {{- $_ := set $entries .name (omit . "name") }}
  {{- end }}
{{- end }}
{{- range $name := keys $entries }}
  {{- if not (has $name $names) }}
    {{- $_ := unset $entries $name }}
  {{- end }}
{{- end }}
{{- toJson $entries }}
{{- end }}
