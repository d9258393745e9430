apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  # Two would each post to the webhook.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "outrigger.podLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "outrigger.podLabels" . | nindent 8 }}
      annotations:
        {{- include "outrigger.podAnnotations" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      securityContext: { fsGroup: 65532 }
      containers:
        - name: outrigger-monitor
          image: {{ include "outrigger.image" . | quote }}
          args: {{ prepend .Values.outrigger.args "monitor" | toJson }}
          env:
            - { name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.toml }
            - { name: OUTRIGGER_HTTP_LISTEN, value: "{{ include "outrigger.anyAddress" . }}:8000" }
            - { name: OUTRIGGER_STATE_DIR, value: /var/lib/outrigger }
            {{- with .Values.outrigger.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: outrigger-http, containerPort: 8000 }
          # Readiness does not wait for Kafka, so that the page can say why the brokers do not answer.
          livenessProbe:
            httpGet: { path: /healthz, port: outrigger-http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /healthz, port: outrigger-http }
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "outrigger.securityContext" . | nindent 12 }}
          volumeMounts:
            - { name: outrigger-config, mountPath: /etc/outrigger, readOnly: true }
            {{- if .Values.outrigger.kafkaSecret }}
            - { name: outrigger-kafka, mountPath: /run/secrets/kafka, readOnly: true }
            {{- end }}
            {{- if .Values.webhookSecret }}
            - { name: webhook, mountPath: /run/secrets/webhook, readOnly: true }
            - { name: state, mountPath: /var/lib/outrigger }
            {{- end }}
      volumes:
        {{- include "outrigger.volumes" . | nindent 8 }}
        {{- with .Values.webhookSecret }}
        - name: webhook
          secret: { secretName: {{ quote . }} }
        - name: state
          persistentVolumeClaim: { claimName: {{ $.Release.Name }} }
        {{- end }}
