apiVersion: v2
name: ucp
description: A control-plane reverse proxy for ARM-RPC providers
type: application
version: 0.2.0
appVersion: 0.2.0
