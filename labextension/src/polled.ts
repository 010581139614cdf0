import { Poll } from "@lumino/polling";
import * as React from "react";

import { messageOf } from "./server";

interface Polled<Value> {
  value?: Value;
  failure?: string;
}

/** Asks while the component is shown, and afresh whenever `subject` changes. A failure leaves no stale value. */
export function usePolled<Value>(subject: string, ask: () => Promise<Value>, interval: number): Polled<Value> {
  const [polled, setPolled] = React.useState<Polled<Value> & { subject?: string }>({});
  React.useEffect(() => {
    const factory = async () => {
      const answer = await ask().then(
        (value) => ({ value }),
        (error) => ({ failure: messageOf(error) }),
      );
      if (!poll.isDisposed) {
        setPolled({ ...answer, subject });
      }
    };
    const poll: Poll = new Poll({ factory, frequency: { interval, backoff: false } });
    return () => poll.dispose();
  }, [subject]);
  return polled.subject === subject ? polled : {};
}
