"""Runs in Phoenix's environment: prints the attributes that it makes of each span of an OTLP request."""

import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from phoenix.trace.otel import decode_otlp_span

request = ExportTraceServiceRequest.FromString(sys.stdin.buffer.read())
spans = (span for resource in request.resource_spans for span in resource.scope_spans[0].spans)
print(json.dumps([decode_otlp_span(span).attributes for span in spans]))
