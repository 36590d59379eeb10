version: 1
scripts: "on"
apis:
  demo:
    spec: ${DEMO_SPEC}
    base_url: ${DEMO_URL}
    auth: ${DEMO_KEY}
    tools:
      get_focus: {resource: true}
      get_weather: {resource: true}
prompts:
  plan_my_week:
    description: Plan my week
    arguments:
      pace: {description: How full the days should be., enum: [relaxed, steady, packed], default: steady}
    template: >-
      Plan my week at a {{ pace }} pace. Read my open to-dos with list_todos and my calendar with list_events.
      Propose a time for each to-do, the most important first, and once I agree, book them with add_event.
