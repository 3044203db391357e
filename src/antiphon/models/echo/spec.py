from antiphon.core.family import Family, model_type_in

FAMILIES = [Family("echo", "duplex", "echo.model:Echo", model_type_in("echo"), settings=())]
