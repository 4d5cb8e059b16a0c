apiVersion: v2
name: sconce
description: An inference server whose protocols, templates and sampling are WebAssembly plugins
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
