version: 2
updates:
  - package-ecosystem: cargo
    directories: [/, /fuzz]
    schedule: {interval: weekly}
    groups:
      # Each release of kube needs one release of k8s-openapi, and uses one of json-patch.
      kubernetes:
        patterns: [kube, k8s-openapi, json-patch]
      compatible:
        update-types: [minor, patch]
  - package-ecosystem: npm
    directory: /extension
    schedule: {interval: monthly}
    # Argo CD before 3.5 has React 16.
    ignore: [{dependency-name: "react*-16"}]
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
  - package-ecosystem: docker
    directory: /
    schedule: {interval: monthly}
