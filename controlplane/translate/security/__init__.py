"""Certificates, mutual TLS and the policies on who may call a workload."""
