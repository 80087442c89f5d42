// What Argo CD gives charts/driftgate/files/extension.js, and what src/web/extension answers it.

interface Window {
  extensionsAPI: {
    registerResourceExtension(
      component: React.ComponentType<{ application: Application; resource: Application }>,
      group: string,
      kind: string,
      title: string,
      options: { icon: string },
    ): void;
    registerStatusPanelExtension?(
      component: React.ComponentType<{ application: Application; openFlyout: () => void }>,
      title: string,
      id: string,
      flyout: React.ComponentType<{ application: Application }>,
    ): void;
  };
}

interface Application {
  metadata: { namespace: string; name: string };
  spec: { project: string };
  status?: { reconciledAt?: string; sync?: { status: string } };
}

/** It has neither while the first answer is awaited. */
interface Answer<T> {
  value?: T;
  error?: string;
}

interface Overview {
  openDrift: number;
  isCountCut: boolean;
  drifts: {
    object: string;
    kind: string;
    difference: { path: string; git: string; live: string } | null;
    users: string;
    since: string;
  }[];
  notices: { label: string; text: string }[];
  overrides: Override[];
  gaps: { since: string; until: string }[];
  moreGaps: boolean;
  oldest: string | null;
}

interface Override {
  key: string;
  live: string | null;
  template: string | null;
  templateKnown: boolean;
  by: string;
  at: string;
}

interface Explanation {
  notes: string[];
  resources: { object: { kind: string; namespace: string; name: string }; findings: Finding[] }[];
  placement: object | null;
}

interface Finding {
  cause: string;
  reason: string;
  author: { user: string | null; manager: string | null } | null;
  differences: { path: string; git?: unknown; live?: unknown }[];
  omitted: number;
  cures: { text: string; setting?: { key: string; value: string } }[];
}

interface HistoryPage {
  entries: Entry[];
  older: number | null;
}

interface Entry {
  id: number;
  time: string;
  operation: string;
  object: string;
  user: string | null;
  badges: string[];
  message: string;
  circumstances: string[];
  changes: { path: string; lines: string[] }[];
  moreChanges: number;
}
