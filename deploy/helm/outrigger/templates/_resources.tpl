{{/* All that stands beside your Deployment. Include it from a template of its own. */}}
{{- define "outrigger.resources" -}}
{{ include "outrigger.configMap" . }}
{{- if .Values.outrigger.operators.enabled }}
---
{{ include "outrigger.service" . }}
{{- end }}
{{- if .Values.outrigger.autoscaling.enabled }}
---
{{ include "outrigger.scaledObject" . }}
{{- end }}
{{- include "outrigger.monitoring" . }}
{{- end }}

{{- define "outrigger.configMap" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outrigger.name" . }}
data:
  outrigger.toml: {{ required "outrigger.config is missing; give the TOML file's text" .Values.outrigger.config | toJson }}
{{- end }}

{{- define "outrigger.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "outrigger.name" . }}
spec:
  # The name then has an address for each pod.
  clusterIP: None
  # A pod whose service is not ready may still have partitions.
  publishNotReadyAddresses: true
  selector:
    {{- include "outrigger.podLabels" . | nindent 4 }}
  ports:
    - { name: grpc, port: 9470, appProtocol: grpc }
{{- end }}

{{- define "outrigger.scaledObject" -}}
{{- $values := .Values.outrigger.autoscaling }}
{{- $group := required "outrigger.autoscaling.group is missing; give the consumer group" $values.group }}
{{- $series := printf "cluster=%q, consumer_group=%q" $values.cluster $group -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "outrigger.name" . }}
spec:
  scaleTargetRef:
    name: {{ required "outrigger.autoscaling.deployment is missing; give your Deployment's name" $values.deployment }}
  minReplicaCount: {{ $values.minReplicas }}
  maxReplicaCount: {{ $values.maxReplicas }}
  cooldownPeriod: {{ $values.cooldownSeconds }}
  # The query has no answer for a group that has never run, or while the monitor's figures are old. The replicas then
  # stay as they are, and there is at least one.
  fallback: { failureThreshold: 3, replicas: 1, behavior: currentReplicasIfHigher }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "outrigger.autoscaling.prometheusUrl is missing" $values.prometheusUrl | quote }}
        ignoreNullValues: "false"
        threshold: {{ int $values.recordsPerReplica | quote }}
        query: |-
          clamp_max(
            max(outrigger_monitor_ready_records{ {{- $series }}}),
            scalar(max(outrigger_monitor_partitions{ {{- $series }}})) * {{ int $values.recordsPerReplica }}
          )
{{- end }}

{{/* The PodMonitor, the alerts and the dashboard. The monitor's chart has them too. */}}
{{- define "outrigger.monitoring" -}}
{{- $values := .Values.outrigger }}
{{- $files := .Subcharts.outrigger.Files }}
{{- if $values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "outrigger.name" . }}
  labels: {{ toJson $values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      {{- include "outrigger.podLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: outrigger-http
      # The monitor's `cluster` is that of Kafka, and must not give way to a label of the target.
      honorLabels: true
{{- end }}
{{- if $values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "outrigger.name" . }}
  labels: {{ toJson $values.alerts.labels }}
spec:
  {{- $files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outrigger.name" . | trunc 53 }}-dashboard
  labels: {{ toJson $values.dashboard.labels }}
data:
  outrigger.json: {{ $files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
{{- end }}
