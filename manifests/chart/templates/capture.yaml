{{- /* The capture agent. */}}
