package example.outrigger;

import java.lang.System.Logger.Level;

/** The library's one logger. */
final class Log {
    private static final System.Logger LOGGER = System.getLogger("outrigger");

    private Log() {}

    static void info(String message) {
        LOGGER.log(Level.INFO, message);
    }

    static void warn(String message) {
        LOGGER.log(Level.WARNING, message);
    }

    /** Never throws, although a logger may when a handler's exception cannot describe itself. */
    static void warn(String message, Throwable error) {
        try {
            LOGGER.log(Level.WARNING, message, error);
        } catch (RuntimeException | StackOverflowError unprintable) {
            warn(message);
        }
    }
}
