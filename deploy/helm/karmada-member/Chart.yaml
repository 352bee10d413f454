apiVersion: v2
name: karmada-member
description: Joins a cluster to Karmada in pull mode, with the unmodified agent behind Gatehouse
type: application
version: 0.1.0
keywords: [karmada, gatehouse]
