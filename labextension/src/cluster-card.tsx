/** One cluster in the sidebar. */

import * as React from "react";

import { usePolled } from "./polled";
import type { Action, Cluster, Server } from "./server";

interface Props {
  cluster: Cluster;
  server: Server;
  perform: (cluster: Cluster, action: Action) => Promise<void>;
}

function Fact({ label, children }: { label: string; children: React.ReactNode }): React.ReactNode {
  return (
    children && (
      <>
        <dt>{label}</dt>
        <dd>{children}</dd>
      </>
    )
  );
}

function MemoryFact({ name, server }: { name: string; server: Server }): React.ReactNode {
  const { value } = usePolled(name, () => server.memory(name), 5_000);
  return (
    value && (
      <Fact label="Memory">
        <progress className={`acc-bar acc-${value.tone}`} value={value.share} /> {value.text}
      </Fact>
    )
  );
}

export function ClusterCard({ cluster, server, perform }: Props): React.JSX.Element {
  const [pending, setPending] = React.useState("");
  const running = cluster.state === "running";
  const choose = async (action: Action) => {
    setPending(action.verb);
    await perform(cluster, action);
    setPending("");
  };
  return (
    <li className="acc-card" aria-label={cluster.name}>
      <header>
        <b>{cluster.name}</b>
        <span className={`acc-badge acc-${cluster.tone}`}>{cluster.state}</span>
      </header>
      <p>
        {cluster.hardware} on {cluster.infra}
      </p>
      {cluster.detail && <p className="acc-note">{cluster.detail}</p>}
      <dl>
        <Fact label="Size">{cluster.size}</Fact>
        <Fact label="Use">{running && (cluster.busy ? "at work" : "idle")}</Fact>
        {running && <MemoryFact name={cluster.name} server={server} />}
        <Fact label="Time left">{cluster.time_left}</Fact>
        <Fact label="Cost">{cluster.spent}</Fact>
      </dl>
      {cluster.warning && <p className="acc-callout acc-wait">{cluster.warning}</p>}
      <footer>
        {cluster.actions.map((action) => (
          <button
            key={action.verb}
            className="acc-button"
            data-verb={action.verb}
            disabled={Boolean(pending)}
            onClick={() => void choose(action)}
          >
            {action.label}
            {pending === action.verb && "…"}
          </button>
        ))}
      </footer>
    </li>
  );
}
