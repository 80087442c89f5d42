// driftgate in Argo CD's UI: a tab on each Application, and an item in its status panel. See docs/argocd-ui.md.
//
// argocd-server serves this file as it is, so it uses the page's own React, which is 16 before Argo CD 3.5 and 19 since.
// The mistake to avoid is to set HTML. What users wrote must reach the page only as a child of an element.
// The types of the answers are in extension/types.d.ts.
(() => {
  "use strict";

  /** The proxy extension's name in argocd-cm, and the id of the flyout. */
  const NAME = "driftgate";
  /** A notification's link names its entry in this parameter. */
  const ENTRY_PARAMETER = "driftgate-entry";
  const REFRESH_MILLISECONDS = 10_000;
  const MAX_VALUE_LENGTH = 2000;

  // The text takes the theme's colour, and the washes are translucent, so it suits both of Argo CD's themes.
  const STYLE = `
    .driftgate { font-size: 14px; line-height: 1.5; overflow-wrap: anywhere; color: #363c4a; }
    .theme-dark .driftgate { color: #dee6eb; }
    .driftgate h5 { margin: 24px 0 8px; font-size: 16px; font-weight: 500; color: inherit; }
    .driftgate p, .driftgate ul { margin: 4px 0; font-size: inherit; }
    .driftgate ul { padding-left: 20px; }
    .driftgate code, .driftgate pre { padding: 0; border: 0; font: 12.5px/1.6 monospace; background: none; color: inherit; }
    .driftgate summary { cursor: pointer; }
    .driftgate summary > *, .driftgate-heading > * { margin-right: 12px; }
    .driftgate-item { padding: 8px 0; border-top: 1px solid #8884; }
    .driftgate-quiet { opacity: 0.75; }
    .driftgate-badge { padding: 1px 8px; border-radius: 10px; background: #f4c03055; font-size: 12px; white-space: nowrap; }
    .driftgate .driftgate-note { margin: 8px 0; padding: 8px 12px; border-left: 3px solid #f4c030; background: #f4c03022; }
    .driftgate .driftgate-lines { margin: 4px 0; background: #8881; white-space: pre-wrap; }
    .driftgate-lines > * { display: block; padding: 0 8px; text-decoration: none; }
    .driftgate-lines del { background: #e96d7633; }
    .driftgate-lines ins { background: #18be9433; }
    .driftgate-status { padding: 0; font: inherit; color: inherit; cursor: pointer; }
    .driftgate-status i { margin-right: 6px; }
  `;

  const element = React.createElement;

  // Asking driftgate

  /**
   * Asks through argocd-server, which checks the user's right to the app that the headers name.
   * @template T
   * @param {Application} app
   * @param {string} path
   * @param {AbortSignal} signal
   * @returns {Promise<T>}
   */
  async function ask(app, path, signal) {
    const headers = {
      "Argocd-Application-Name": `${app.metadata.namespace}:${app.metadata.name}`,
      "Argocd-Project-Name": app.spec.project,
    };
    const response = await fetch(new URL(`extensions/${NAME}/v1/${path}`, document.baseURI), { headers, signal });
    const type = response.headers.get("Content-Type") ?? "";
    if (response.ok && type.startsWith("application/json")) {
      return response.json();
    }
    throw new Error(whyRefused(response.status, type.startsWith("text/plain") ? await response.text() : ""));
  }

  /**
   * @param {number} status
   * @param {string} text
   */
  function whyRefused(status, text) {
    if (status === 401) {
      return `Argo CD does not let you see this. Log in again, or ask an admin for "extensions, invoke, ${NAME}".`;
    }
    if (status === 502 && text === "") {
      return "argocd-server cannot reach driftgate. An admin should run `driftgate doctor`.";
    }
    // Without its proxy, argocd-server answers with the UI itself, or with Go's own 404.
    if (text === "" || text.startsWith("404 page not found") || text.startsWith("Extension not found")) {
      return "Argo CD's proxy to driftgate is not set up. An admin should run `driftgate doctor`.";
    }
    return text.trim();
  }

  /**
   * The last answer stays while the next is fetched, and beside an error. It never outlives its app or its path.
   * @template T
   * @param {Application} app
   * @param {string} path
   * @param {boolean} repeats
   * @returns {Answer<T>}
   */
  function useAnswer(app, path, repeats) {
    const question = `${app.metadata.namespace}/${app.metadata.name} ${app.spec.project} ${path}`;
    const [last, setLast] = React.useState(/** @type {Answer<T> & {question?: string}} */ ({}));
    React.useEffect(() => {
      const controller = new AbortController();
      const { signal } = controller;
      /** @type {Answer<T>} */
      let answer = {};
      let timer = 0;
      const load = async () => {
        try {
          answer = { value: await ask(app, path, signal) };
        } catch (error) {
          answer = { ...answer, error: error instanceof Error ? error.message : String(error) };
        }
        if (!signal.aborted) {
          setLast({ ...answer, question });
          loadLater();
        }
      };
      const loadLater = () => {
        if (repeats || answer.error) {
          timer = window.setTimeout(() => (document.hidden ? loadLater() : load()), REFRESH_MILLISECONDS);
        }
      };
      load();
      return () => {
        controller.abort();
        window.clearTimeout(timer);
      };
    }, [question, repeats]);
    return last.question === question ? last : {};
  }

  // Small parts

  /** @param {string} iso */
  const time = (iso) => `${iso.slice(0, 19).replace("T", " ")}Z`;

  /** @param {string} text */
  const quiet = (text) => element("span", { className: "driftgate-quiet" }, text);

  /** @param {string} text */
  const badge = (text) => element("span", { className: "driftgate-badge" }, text);

  /** @param {string} text */
  const code = (text) => element("code", null, text);

  /** @param {React.ReactNode[]} children */
  const paragraph = (...children) => element("p", null, ...children);

  /** @param {React.ReactNode[]} children */
  const note = (...children) => element("div", { className: "driftgate-note", role: "note" }, ...children);

  /** @param {React.ReactNode[]} children */
  const item = (...children) => element("div", { className: "driftgate-item" }, ...children);

  /** @param {React.ReactNode[]} children */
  const heading = (...children) => element("div", { className: "driftgate-heading" }, ...children);

  /** @param {React.ReactNode[]} children */
  const all = (...children) => element(React.Fragment, null, ...children);

  /** @param {React.ReactNode[]} children */
  const lines = (...children) => element("pre", { className: "driftgate-lines" }, ...children);

  /**
   * @param {string} title
   * @param {React.ReactNode[]} children
   */
  const section = (title, ...children) => element("section", { "aria-label": title }, element("h5", null, title), ...children);

  /**
   * @param {string} git
   * @param {string} live
   */
  const gitAndLive = (git, live) => lines(element("del", null, `git:  ${git}`), element("ins", null, `live: ${live}`));

  /**
   * @template T
   * @param {Answer<T>} answer
   * @param {(value: T) => React.ReactNode} show
   */
  function whenAnswered({ value, error }, show) {
    const age = value ? " What follows may be out of date." : "";
    return all(
      error && element("div", { className: "driftgate-note", role: "alert" }, error + age),
      value && show(value),
      !value && !error && paragraph(quiet("Loading…")),
    );
  }

  /** @param {Overview} overview */
  const countOfDrift = (overview) => `${overview.openDrift}${overview.isCountCut ? "+" : ""}`;

  // Open drift, and what is in force

  /**
   * @param {Application} app
   * @param {Overview} overview
   */
  function openDrift(app, overview) {
    const name = `${app.metadata.namespace}/${app.metadata.name}`;
    const leftOut = overview.openDrift - overview.drifts.length;
    const advice = paragraph(
      "To keep it, commit what ",
      code(`driftgate drift ${name} -o patch`),
      " prints. To undo it: ",
      code(`driftgate revert ${name}`),
    );
    return section(
      `Open drift (${countOfDrift(overview)})`,
      ...overview.drifts.map(({ object, kind, difference, users, since }) =>
        item(
          heading(element("b", null, object), badge(kind), element("span", null, users), quiet(`since ${time(since)}`)),
          difference && all(code(difference.path), gitAndLive(difference.git, difference.live)),
        ),
      ),
      leftOut > 0 && paragraph(`${leftOut} more are left out.`),
      overview.openDrift > 0 ? advice : paragraph("No drift is open."),
      gaps(overview),
    );
  }

  /** @param {Overview} overview */
  function gaps(overview) {
    const spans = overview.gaps.map((gap) => `from ${time(gap.since)} to ${time(gap.until)}`);
    const earlier = overview.moreGaps ? ", and in earlier gaps" : "";
    return paragraph(
      overview.oldest && quiet(`driftgate's record begins at ${time(overview.oldest)}. `),
      spans.length > 0 && quiet(`Changes may be missing ${spans.join(", ")}${earlier}.`),
    );
  }

  /** @param {Override} override */
  function keptOverride({ key, live, template, templateKnown, by, at }) {
    const inTemplate = templateKnown ? (template ?? "none") : "not yet known";
    return item(
      heading(element("b", null, key), element("span", null, by), quiet(`since ${time(at)}`)),
      lines(element("del", null, `template: ${inTemplate}`), element("ins", null, `live:     ${live ?? "none"}`)),
    );
  }

  // Why it is OutOfSync

  /** @param {unknown} value */
  function shownValue(value) {
    const json = value === undefined ? "(absent)" : JSON.stringify(value);
    return json.length > MAX_VALUE_LENGTH ? `${json.slice(0, MAX_VALUE_LENGTH)}…` : json;
  }

  /** @param {Finding} finding */
  function finding({ cause, reason, author, differences, omitted, cures }) {
    const who = author?.user ?? author?.manager;
    return all(
      paragraph(badge(cause), ` ${reason} `, who && quiet(`By ${who}.`)),
      ...differences.map(({ path, git, live }) =>
        all(code(path), (git !== undefined || live !== undefined) && gitAndLive(shownValue(git), shownValue(live))),
      ),
      omitted > 0 && paragraph(`And ${omitted} more.`),
      element(
        "ul",
        { "aria-label": "Cures, best first" },
        ...cures.map(({ text, setting }) => element("li", null, text, setting && lines(code(`${setting.key}: ${setting.value}`)))),
      ),
    );
  }

  /** @param {{app: Application}} props */
  function Explanation({ app }) {
    /** @type {Answer<Explanation>} */
    const answer = useAnswer(app, "explanation", false);
    const command = `driftgate explain ${app.metadata.namespace}/${app.metadata.name}`;
    return section(
      "Why it is OutOfSync",
      whenAnswered(answer, ({ resources, notes, placement }) =>
        all(
          ...resources.map(({ object, findings }) =>
            item(
              element("b", null, `${object.kind} ${object.namespace ? `${object.namespace}/` : ""}${object.name}`),
              ...findings.map(finding),
            ),
          ),
          resources.length === 0 && paragraph("driftgate has found no cause."),
          placement && paragraph("For the ignore rule, run ", code(command)),
          ...notes.map((text) => note(text)),
        ),
      ),
    );
  }

  // History

  /** @param {string} text */
  function diffLine(text) {
    if (text.startsWith("-")) {
      return element("del", null, text);
    }
    return element(text.startsWith("+") ? "ins" : "span", null, text);
  }

  /**
   * @param {Entry} entry
   * @param {boolean} open
   */
  function historyEntry(entry, open) {
    const summary = element(
      "summary",
      null,
      quiet(time(entry.time)),
      element("span", null, entry.operation),
      element("b", null, entry.object),
      element("span", null, entry.user),
      ...entry.badges.map(badge),
    );
    return element(
      "details",
      { key: entry.id, className: "driftgate-item", open },
      summary,
      entry.message && paragraph(entry.message),
      ...entry.changes.map((change) => all(code(change.path), lines(...change.lines.map(diffLine)))),
      entry.moreChanges > 0 && paragraph(`And ${entry.moreChanges} more changes.`),
      paragraph(quiet([`Entry ${entry.id}`, ...entry.circumstances].join(", "))),
    );
  }

  /** @param {{app: Application}} props */
  function HistoryPages({ app }) {
    // Where each page that leads to this one begins.
    const [starts, setStarts] = React.useState(/** @type {number[]} */ ([]));
    const isNewest = starts.length === 0;
    /** @type {Answer<HistoryPage>} */
    const answer = useAnswer(app, isNewest ? "history" : `history?before=${starts[starts.length - 1]}`, isNewest);
    const older = answer.value?.older;
    /**
     * @param {string} label
     * @param {number[]} next
     */
    const button = (label, next) =>
      element("button", { type: "button", className: "argo-button argo-button--base-o", onClick: () => setStarts(next) }, label);
    return section(
      "History",
      whenAnswered(answer, ({ entries }) =>
        entries.length > 0 ? entries.map((entry) => historyEntry(entry, false)) : paragraph("There are no entries."),
      ),
      heading(!isNewest && button("Newer", starts.slice(0, -1)), typeof older === "number" && button("Older", [...starts, older])),
    );
  }

  /** @param {{app: Application, id: string}} props */
  function LinkedEntry({ app, id }) {
    /** @type {Answer<HistoryPage>} */
    const answer = useAnswer(app, `history?id=${encodeURIComponent(id)}`, false);
    const missing = paragraph("This app's history has no such entry.");
    return section(
      `Entry ${id}`,
      whenAnswered(answer, ({ entries }) => (entries.length > 0 ? entries.map((entry) => historyEntry(entry, true)) : missing)),
    );
  }

  // What Argo CD is given

  /** @param {{application: Application, resource?: Application}} props */
  function Tab({ application, resource }) {
    // On a child's node in its parent's tree, `application` is the parent.
    const app = resource ?? application;
    const key = `${app.metadata.namespace}/${app.metadata.name}`;
    const linkedId = resource ? null : new URLSearchParams(window.location.search).get(ENTRY_PARAMETER);
    /** @type {Answer<Overview>} */
    const answer = useAnswer(app, "overview", true);
    const sync = app.status?.sync;
    return element(
      "div",
      { className: "driftgate" },
      whenAnswered(answer, (overview) =>
        all(
          ...overview.notices.map(({ label, text }) => note(element("b", null, `${label}. `), text)),
          linkedId && element(LinkedEntry, { app, id: linkedId }),
          openDrift(app, overview),
          // An explanation is costly, so it is asked for again only after Argo CD has compared anew.
          sync?.status === "OutOfSync" && element(Explanation, { key: `${app.status?.reconciledAt} ${overview.openDrift}`, app }),
          overview.overrides.length > 0 && section("Kept overrides", ...overview.overrides.map(keptOverride)),
          element(HistoryPages, { key, app }),
        ),
      ),
    );
  }

  /** @param {Answer<Overview>} answer */
  function status({ value, error }) {
    if (error) {
      return { icon: "fa-question-circle", color: "#8fa4b1", text: "Unknown" };
    }
    if (!value) {
      return { icon: "fa-circle-notch fa-spin", color: "#8fa4b1", text: "Loading" };
    }
    if (value.openDrift === 0) {
      return { icon: "fa-check-circle", color: "#18be94", text: "None open" };
    }
    return { icon: "fa-exclamation-circle", color: "#f4c030", text: `${countOfDrift(value)} open` };
  }

  /** @param {{application: Application, openFlyout: () => void}} props */
  function StatusItem({ application, openFlyout }) {
    /** @type {Answer<Overview>} */
    const answer = useAnswer(application, "overview", true);
    const { icon, color, text } = status(answer);
    const labels = new Set(answer.value?.notices.map((notice) => notice.label));
    return element(
      "div",
      { className: "application-status-panel__item" },
      element("label", { style: { fontSize: "12px", fontWeight: 600, color: "#6d7f8b" } }, "DRIFT"),
      element(
        "div",
        { className: "application-status-panel__item-value" },
        element(
          "button",
          { type: "button", className: "driftgate-status", title: answer.error, onClick: openFlyout },
          element("i", { className: `fa ${icon}`, style: { color }, "aria-hidden": true }),
          text,
        ),
      ),
      element("div", { className: "application-status-panel__item-name" }, [...labels].join(", ")),
    );
  }

  document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));
  window.extensionsAPI.registerResourceExtension(Tab, "argoproj.io", "Application", "Drift", { icon: "fa fa-history" });
  // Argo CD 2.6 has no such panel.
  window.extensionsAPI.registerStatusPanelExtension?.(StatusItem, "Drift", NAME, Tab);
})();
