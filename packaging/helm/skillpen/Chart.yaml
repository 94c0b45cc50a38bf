apiVersion: v2
name: skillpen
description: Runs Agent Skills and MCP servers that nobody has vetted, each in a pod of its own
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
