apiVersion: v2
name: omnistat-lite
description: omnistat-lite's collector on every node, as a Prometheus exporter
version: 0.1.0
appVersion: 0.1.0
