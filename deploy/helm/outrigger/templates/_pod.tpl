{{/* The parts of your pod. Include each with your chart's root context. */}}

{{- define "outrigger.name" -}}
{{ .Release.Name | trunc 53 | trimSuffix "-" }}-outrigger
{{- end }}

{{/* The Service and the PodMonitor find the pods by this. It need not be in the Deployment's selector. */}}
{{- define "outrigger.podLabels" -}}
outrigger: {{ .Release.Name | quote }}
{{- end }}

{{/* The sidecar reads its file only at the start, so a change must replace the pods. */}}
{{- define "outrigger.podAnnotations" -}}
checksum/outrigger: {{ .Values.outrigger.config | sha256sum | quote }}
{{- end }}

{{/* Your service stops first, and then the sidecar. Each needs up to 30 s beyond its wait for running work. */}}
{{- define "outrigger.gracePeriodSeconds" -}}
{{ mul 2 (add (include "outrigger.number" (list . "drainSeconds")) 30) }}
{{- end }}

{{/* Helm takes a text such as "64Mi" for zero. */}}
{{- define "outrigger.number" -}}
{{- $value := get (first .).Values.outrigger (last .) }}
{{- if or (lt (int $value) 1) (ne (float64 $value) (float64 (int $value))) }}
{{- fail (printf "outrigger.%s is %v; give a whole number above 0, with no unit" (last .) $value) }}
{{- end }}
{{- int $value }}
{{- end }}

{{- define "outrigger.image" -}}
{{- $image := .Values.outrigger.image }}
{{- required "outrigger.image.repository is missing; push the image to your registry, and name it there" $image.repository }}:
{{- $image.tag | default .Subcharts.outrigger.Chart.AppVersion }}
{{- end }}

{{- define "outrigger.anyAddress" -}}
{{ ternary "[::]" "0.0.0.0" .Values.outrigger.ipv6 }}
{{- end }}

{{/* It meets the restricted Pod Security level. */}}
{{- define "outrigger.securityContext" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* An item of `initContainers`. */}}
{{- define "outrigger.sidecar" -}}
{{- $values := .Values.outrigger }}
{{- $budget := include "outrigger.number" (list . "memoryBudgetMiB") }}
{{- $members := mul 2 (sub (include "outrigger.number" (list . "subscriptions")) 1) -}}
- name: outrigger
  image: {{ include "outrigger.image" . | quote }}
  # This makes it a sidecar: it starts before your service, and stops after it.
  restartPolicy: Always
  args: {{ prepend $values.args "serve" | toJson }}
  # These are variables and not flags, so that commands find them under `kubectl exec` too.
  env:
    - { name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.toml }
    - { name: OUTRIGGER_HTTP_LISTEN, value: "{{ include "outrigger.anyAddress" . }}:9471" }
    - { name: OUTRIGGER_MEMORY_BUDGET, value: {{ $budget }}MiB }
    - { name: OUTRIGGER_SHUTDOWN_TIMEOUT, value: {{ include "outrigger.number" (list . "drainSeconds") }}s }
    {{- if $values.podId }}
    - name: OUTRIGGER_POD_ID
      valueFrom: { fieldRef: { fieldPath: metadata.name } }
    {{- end }}
    {{- if $values.operators.enabled }}
    - { name: OUTRIGGER_LISTEN, value: "{{ include "outrigger.anyAddress" . }}:9470" }
    - { name: OUTRIGGER_AUTH_TOKEN_FILE, value: /run/secrets/outrigger/token }
    {{- end }}
    {{- with $values.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  ports:
    - { name: outrigger-http, containerPort: 9471 }
    {{- if $values.operators.enabled }}
    - { name: outrigger-grpc, containerPort: 9470 }
    {{- end }}
  # No probe depends on Kafka, so an outage there neither restarts the pod nor takes it out of its Services.
  startupProbe:
    httpGet: { path: /healthz, port: 9471 }
    periodSeconds: 1
    failureThreshold: 30
  livenessProbe:
    httpGet: { path: /healthz, port: 9471 }
    periodSeconds: 10
    timeoutSeconds: 5
  readinessProbe:
    httpGet: { path: /readyz, port: 9471 }
    periodSeconds: 5
    timeoutSeconds: 5
  # Publishing can add half of the budget, and the process itself takes about 32 MiB.
  resources:
    requests: { cpu: {{ $values.cpuRequest | quote }}, memory: {{ add $budget $members 64 }}Mi }
    limits: { memory: {{ add (mul 2 $budget) $members 128 }}Mi }
  securityContext:
    {{- include "outrigger.securityContext" . | nindent 4 }}
  # No subPath: a file that is mounted by one is not replaced when its Secret changes.
  volumeMounts:
    - { name: outrigger-config, mountPath: /etc/outrigger, readOnly: true }
    {{- if $values.kafkaSecret }}
    - { name: outrigger-kafka, mountPath: /run/secrets/kafka, readOnly: true }
    {{- end }}
    {{- if $values.operators.enabled }}
    - { name: outrigger-token, mountPath: /run/secrets/outrigger, readOnly: true }
    {{- end }}
{{- end }}

{{- define "outrigger.tokenSecret" -}}
{{ required "outrigger.operators.tokenSecret is missing; name a Secret that has the key `token`" .Values.outrigger.operators.tokenSecret | quote }}
{{- end }}

{{/* Items of `volumes`. */}}
{{- define "outrigger.volumes" -}}
- name: outrigger-config
  configMap: { name: {{ include "outrigger.name" . }} }
{{- with .Values.outrigger.kafkaSecret }}
- name: outrigger-kafka
  secret: { secretName: {{ quote . }} }
{{- end }}
{{- if .Values.outrigger.operators.enabled }}
- name: outrigger-token
  secret: { secretName: {{ include "outrigger.tokenSecret" . }} }
{{- end }}
{{- end }}

{{/* Items of your own container's `env`. The client libraries read them. */}}
{{- define "outrigger.clientEnv" -}}
- { name: OUTRIGGER_ADDRESS, value: "127.0.0.1:9470" }
{{- if .Values.outrigger.operators.enabled }}
- name: OUTRIGGER_AUTH_TOKEN
  valueFrom: { secretKeyRef: { name: {{ include "outrigger.tokenSecret" . }}, key: token } }
{{- end }}
{{- end }}
