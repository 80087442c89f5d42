# Values for the argo-cd chart that add driftgate's tab to Argo CD. See docs/argocd-ui.md.
# Helm replaces lists. If your own values have server.volumes or server.volumeMounts, add these items to them.
configs:
  params:
    server.enable.proxy.extension: "true"
  cm:
    extension.config.driftgate: |
      services:
        - url: http://driftgate.driftgate.svc:8081
          headers:
            - name: Driftgate-Token
              value: $driftgate-extension:token
  rbac:
    # No built-in role may call an extension. A user also needs `applications, get` on the app itself.
    # role:admin includes role:readonly. Add a line for each role of your own.
    policy.driftgate.csv: |
      p, role:readonly, extensions, invoke, driftgate, allow
server:
  volumes:
    - name: driftgate-extension
      # Argo CD must start without driftgate.
      configMap: {name: driftgate-extension, optional: true}
  volumeMounts:
    - name: driftgate-extension
      mountPath: /tmp/extensions/driftgate
      readOnly: true
