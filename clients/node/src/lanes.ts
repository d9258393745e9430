interface Turn<T> {
  work: T;
  lanes: readonly string[];
  run: () => Promise<void>;
  /** The turns that wait for one of its lanes. */
  followers: Turn<T>[];
  /** Is set when it starts. */
  ended: Promise<void> | undefined;
}

/**
 * Runs work once no other work has any of its lanes and a slot is free. It outlives streams, so a lane that comes again
 * waits for its old handler.
 */
export class Lanes<T> {
  /** Is called when work has ended and left its slot free. */
  onFreeSlot: (() => void) | undefined;
  readonly #slots: number;
  readonly #running = new Set<Turn<T>>();
  readonly #ready = new Set<Turn<T>>();
  readonly #owners = new Map<string, Turn<T>>();
  readonly #waitingForIdle: (() => void)[] = [];

  constructor(slots: number) {
    this.#slots = slots;
  }

  get full(): boolean {
    return this.#running.size >= this.#slots;
  }

  get running(): T[] {
    return Array.from(this.#running, (turn) => turn.work);
  }

  add(lanes: readonly string[], work: T, run: () => Promise<void>): void {
    this.#place({ work, lanes, run, followers: [], ended: undefined });
    this.#start();
  }

  /** Resolves once no work is left. */
  done(): Promise<void> {
    return this.#running.size === 0 ? Promise.resolve() : new Promise((idle) => this.#waitingForIdle.push(idle));
  }

  /** Resolves once the chosen work that is running now has ended. */
  async ended(chosen: (work: T) => boolean): Promise<void> {
    for (const turn of [...this.#running]) if (chosen(turn.work)) await turn.ended;
  }

  /** Takes out the chosen work that has not started, and returns it in the order in which it would have. */
  removeWaiting(chosen: (work: T) => boolean): T[] {
    const followers = [...this.#running, ...this.#ready].flatMap((turn) => turn.followers.splice(0));
    const waiting = [...this.#ready, ...followers];
    for (const turn of this.#ready) this.#free(turn);
    this.#ready.clear();
    const removed: T[] = [];
    for (const turn of waiting) {
      if (chosen(turn.work)) removed.push(turn.work);
      else this.#place(turn);
    }
    return removed;
  }

  #place(turn: Turn<T>): void {
    for (const lane of turn.lanes) {
      const owner = this.#owners.get(lane);
      if (owner) {
        owner.followers.push(turn);
        return;
      }
    }
    for (const lane of turn.lanes) this.#owners.set(lane, turn);
    this.#ready.add(turn);
  }

  #free(turn: Turn<T>): void {
    for (const lane of turn.lanes) this.#owners.delete(lane);
  }

  #start(): void {
    if (this.full) return;
    for (const turn of this.#ready) {
      this.#ready.delete(turn);
      this.#running.add(turn);
      turn.ended = this.#run(turn);
      if (this.full) return;
    }
  }

  async #run(turn: Turn<T>): Promise<void> {
    // No handler runs inside `add`, whose caller has more of the batch to queue.
    await Promise.resolve();
    try {
      await turn.run();
    } finally {
      this.#running.delete(turn);
      this.#free(turn);
      for (const follower of turn.followers) this.#place(follower);
      this.#start();
      if (!this.full) this.onFreeSlot?.();
      if (this.#running.size === 0) for (const idle of this.#waitingForIdle.splice(0)) idle();
    }
  }
}
