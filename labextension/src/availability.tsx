/** What is free, in the sidebar. A click on a row inserts its launch cell. */

import * as React from "react";

import { usePolled } from "./polled";
import type { Server, Stock } from "./server";

interface Props {
  server: Server;
  insert: (source: string) => void;
}

/** The list is unmounted while the sidebar is hidden. */
const remembered = { infra: "", filter: "" };

function StockRow({ stock, insert }: { stock: Stock; insert: Props["insert"] }): React.JSX.Element {
  const { accelerator, free, total, unit } = stock;
  return (
    <li>
      <button className="acc-stock" title={`Insert this cell:\n${stock.cell}`} onClick={() => insert(stock.cell)}>
        <b>{accelerator}</b>
        {free !== null && total ? <progress className="acc-bar acc-good" value={free} max={total} /> : <span />}
        <span className="acc-note">
          {[
            free === null ? "" : `${free}${total === null ? "" : ` of ${total}`} ${unit}s free`,
            stock.price && `${stock.price} each`,
            stock.infra,
            stock.note,
          ]
            .filter(Boolean)
            .join(" · ")}
        </span>
      </button>
    </li>
  );
}

export function AvailabilityList({ server, insert }: Props): React.JSX.Element {
  const [infra, setInfra] = React.useState(remembered.infra);
  const [filter, setFilter] = React.useState(remembered.filter);
  Object.assign(remembered, { infra, filter });
  const { value, failure } = usePolled(infra, () => server.availability(infra), 20_000);
  // Kept while another place is being asked, or fails.
  const places = React.useRef(["sim"]);
  places.current = value?.places ?? places.current;
  const stock = value?.stock.filter((row) => row.accelerator.toLowerCase().includes(filter.trim().toLowerCase()));
  return (
    <section>
      <h2>Available</h2>
      <div className="acc-filters">
        <select aria-label="Infra" value={infra} onChange={(event) => setInfra(event.target.value)}>
          <option value="">Usual places</option>
          {places.current.map((place) => (
            <option key={place}>{place}</option>
          ))}
        </select>
        <input type="search" placeholder="Filter" value={filter} onChange={(event) => setFilter(event.target.value)} />
      </div>
      {failure && <p className="acc-callout acc-bad">{failure}</p>}
      {!failure && !stock?.length && <p className="acc-note">{stock ? "No accelerators found." : "Looking…"}</p>}
      <ul>
        {stock?.map((row, index) => (
          <StockRow key={index} stock={row} insert={insert} />
        ))}
      </ul>
      {value?.notes.map((note) => (
        <p key={note} className="acc-note">
          {note}
        </p>
      ))}
    </section>
  );
}
