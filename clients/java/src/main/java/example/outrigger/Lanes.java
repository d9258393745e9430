package example.outrigger;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/**
 * Lets work start when no other work has any of its lanes, and a slot is free. It outlives streams, so a lane that
 * comes again waits for its old handler.
 */
final class Lanes<T> {
    static final class Turn<T> {
        final T work;
        private final Set<Object> lanes;
        /** The turns that wait for one of its lanes. */
        private final List<Turn<T>> followers = new ArrayList<>();

        private Turn(T work, Set<Object> lanes) {
            this.work = work;
            this.lanes = lanes;
        }
    }

    private final int slots;
    private final Set<Turn<T>> running = new LinkedHashSet<>();
    private final Map<Object, Turn<T>> owners = new HashMap<>();
    private final Deque<Turn<T>> ready = new ArrayDeque<>();

    Lanes(int slots) {
        this.slots = slots;
    }

    /** Whether every slot is taken, or is about to be. */
    boolean full() {
        return running.size() + ready.size() >= slots;
    }

    boolean idle() {
        return running.isEmpty();
    }

    List<T> running() {
        return running.stream().map(turn -> turn.work).toList();
    }

    /** How many turns could start now. */
    int startable() {
        return Math.min(ready.size(), slots - running.size());
    }

    void add(T work, Set<Object> lanes) {
        place(new Turn<>(work, lanes));
    }

    /** The caller must run the turn, and then {@link #finish} it. Returns null if none can start. */
    Turn<T> start() {
        if (startable() == 0) return null;
        Turn<T> turn = ready.remove();
        running.add(turn);
        return turn;
    }

    void finish(Turn<T> turn) {
        running.remove(turn);
        turn.lanes.forEach(owners::remove);
        turn.followers.forEach(this::place);
    }

    /** Takes out the chosen work that has not started, and returns it in the order in which it would have. */
    List<T> removeWaiting(Predicate<T> chosen) {
        var waiting = new ArrayList<>(ready);
        for (var leaders : List.of(running, ready)) {
            for (Turn<T> turn : leaders) {
                waiting.addAll(turn.followers);
                turn.followers.clear();
            }
        }
        for (Turn<T> turn : ready) turn.lanes.forEach(owners::remove);
        ready.clear();
        var removed = new ArrayList<T>();
        for (Turn<T> turn : waiting) {
            if (chosen.test(turn.work)) {
                removed.add(turn.work);
            } else {
                place(turn);
            }
        }
        return removed;
    }

    private void place(Turn<T> turn) {
        for (Object lane : turn.lanes) {
            Turn<T> owner = owners.get(lane);
            if (owner != null) {
                owner.followers.add(turn);
                return;
            }
        }
        for (Object lane : turn.lanes) owners.put(lane, turn);
        ready.add(turn);
    }
}
