apiVersion: v2
name: dyemark
description: dyemark's watcher, with its alerts and dashboards, and optionally a marking gateway and engine
version: 0.1.0
appVersion: 0.1.0.dev0
