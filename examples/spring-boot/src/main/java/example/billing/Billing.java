package example.billing;

import example.outrigger.Client;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

/** A Spring Boot service that consumes the demo's orders. */
@SpringBootApplication
public class Billing {
    public static void main(String[] args) {
        SpringApplication.run(Billing.class, args);
    }

    /** Spring closes it with the context, after the consumer has stopped. */
    @Bean
    Client outrigger() {
        return Client.create();
    }
}
